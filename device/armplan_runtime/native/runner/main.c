/* Runs a bundle's plan from the shell. docs/bundles.md and docs/streams.md describe it for users.
 *
 *   run, sequence, tune, bench, profile   files.c   take a file of inputs, and print their times
 *   stream                                stream.c  gives a result for each frame from a pipe, for as long as they come
 *   serve                                 serve.c   answers the requests of `Job.load`
 */
#include <stdlib.h>

#include "runner.h"

int main(int count, char **words) {
    arguments args = parse_arguments(count, words);
    if (args.mode == STREAM) run_stream(&args);
    else if (args.mode == SERVE) serve(&args);
    else run_files(&args);
    free(args.lengths);
    return 0;
}
