# What scripts/test and scripts/soak share. They source it.

cd "$(dirname "$0")/.." || exit

# images BACKEND: gets the images of one backend ready.
images() {
    case $1 in
    redis) scripts/images redis7 redis8 valkey ;;
    zookeeper) scripts/images zookeeper curator ;;
    mysql) scripts/images mysql mariadb ;;
    esac
}

has_docker() { docker info >/dev/null 2>&1; }

# Each test process has its containers removed shortly after it ends. This waits for that, and
# helps. The label keeps it off the containers of other runs.
export FENCELOCK_TEST_RUN=$$-$RANDOM
sweep() {
    local left
    for _ in {1..20}; do
        left=$(docker ps --all --quiet --filter "label=fencelock-test.run=$FENCELOCK_TEST_RUN" 2>/dev/null) || return 0
        [[ $left ]] || return 0
        xargs docker rm --force --volumes <<<"$left" >/dev/null 2>&1 || sleep 0.5
    done
    echo "$0: could not remove the containers $left" >&2
}
trap sweep EXIT
