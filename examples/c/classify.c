/* Reads a drawing of a digit from stdin, and says which digit it is. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "digits.h"

enum { PIXELS = 8 * 8, DIGITS = 10, THREADS = 1 };

static const char shades[] = ".-+*#"; /* from paper to ink */

static int read_drawing(float *pixels) {
    char mark[2];
    for (int i = 0; i < PIXELS; i++) {
        const char *shade = scanf("%1s", mark) == 1 ? strchr(shades, mark[0]) : NULL;
        if (!shade) return 0;
        pixels[i] = (float)(shade - shades) / (float)(strlen(shades) - 1);
    }
    return scanf("%1s", mark) == EOF;
}

static int classify(ap_model *model) {
    if (!read_drawing(ap_input(model, 0))) {
        fprintf(stderr, "a drawing is 8 lines of 8 of the marks %s\n", shades);
        return EXIT_FAILURE;
    }
    ap_status status = ap_run(model);
    if (status != AP_OK) {
        fprintf(stderr, "%s\n", ap_status_text(status));
        return EXIT_FAILURE;
    }
    const float *probabilities = ap_output(model, 0);
    int best = 0;
    for (int digit = 1; digit < DIGITS; digit++)
        if (probabilities[digit] > probabilities[best]) best = digit;
    printf("%d (%.0f%%)\n", best, 100 * probabilities[best]);
    return EXIT_SUCCESS;
}

int main(int count, char **words) {
    if (count != 2) {
        fprintf(stderr, "usage: classify WEIGHTS < DRAWING\n");
        return EXIT_FAILURE;
    }
    ap_model *model;
    ap_status status = ap_open(&digits_plan, words[1], THREADS, &model);
    if (status != AP_OK) {
        fprintf(stderr, "%s: %s\n", words[1], ap_status_text(status));
        return EXIT_FAILURE;
    }
    int result = classify(model);
    ap_close(model);
    return result;
}
