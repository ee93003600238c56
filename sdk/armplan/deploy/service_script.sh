#!/bin/sh
### BEGIN INIT INFO
# Provides:          @name
# Required-Start:    $all
# Required-Stop:     $local_fs
# Default-Start:     2 3 4 5
# Default-Stop:      0 1 6
### END INIT INFO
@record

name=@name
user=@user
current=@current
pipeline=@pipeline
watcher=@watcher
run=/var/run/$name
export HOME=@home PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

is_running() {
    { read -r supervisor < "$run/pid" && kill -0 "$supervisor"; } 2> /dev/null
}

end_pipeline() {
    [ "$group" ] && kill -TERM "-$group" 2> /dev/null || return 0
    for second in 1 2 3 4 5 6 7 8 9 10; do
        kill -0 "-$group" 2> /dev/null || return 0
        sleep 1
    done
    kill -KILL "-$group"
}

supervise() {
    group= restarts=0
    cd || exit
    trap 'kill $group 2> /dev/null; end_pipeline; rm -f "$run/pid"; exit' TERM
    echo $$ > "$run/pid"
    while :; do
        setsid /bin/sh -c "$watcher" "$name" "$current" "$pipeline" &
        group=$!
        echo "running $restarts" > "$run/state"
        wait "$group"
        echo "restarting $restarts" > "$run/state"
        end_pipeline
        group= restarts=$((restarts + 1))
        sleep 1
    done
}

start() {
    is_running && return
    setsid /bin/sh -c '"$0" supervise 2>&1 | { logger -t "$1" || cat; }' "$0" "$name" < /dev/null > /dev/null 2>&1 &
    for second in 1 2 3 4 5 6 7 8 9 10; do
        sleep 1
        is_running && return
    done
    echo "$name did not start" >&2
    return 1
}

stop() {
    is_running || return 0
    kill -TERM "$supervisor"
    while is_running; do sleep 1; done
}

case $1 in
start | stop | restart)
    mkdir -p "$run" || exit
    if [ "$(id -un)" != "$user" ]; then
        chown "$user" "$run" && exec su -s /bin/sh -c "$0 $1" "$user"
        exit 1
    fi
    [ "$1" = start ] || stop
    [ "$1" = stop ] || start
    ;;
status)
    is_running && exec cat "$run/state"
    echo stopped
    exit 3
    ;;
supervise) supervise ;;
*)
    echo "usage: $0 start|stop|restart|status" >&2
    exit 2
    ;;
esac
