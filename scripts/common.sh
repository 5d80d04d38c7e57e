# What the scripts share. They source it.

cd "$(dirname "$0")/.." || exit

as_root() { if ((EUID == 0)); then "$@"; else sudo "$@"; fi; }

# need COMMAND PACKAGE...: installs Debian's or Ubuntu's packages if the command is missing.
need() {
    command -v "$1" >/dev/null && return
    echo "Installing ${*:2}" >&2
    # The update fails if any one source is out of reach, which need not matter.
    as_root apt-get update -qq >/dev/null || true
    as_root apt-get install -qqy "${@:2}" >/dev/null && return
    echo "$0: $1 is missing, and could not be installed: install it, and run this again" >&2
    return 1
}

# images BACKEND: gets the images of one backend ready.
images() {
    case $1 in
    redis) scripts/images redis6 redis7 redis8 valkey kvrocks ;;
    zookeeper) scripts/images zookeeper curator ;;
    mysql) scripts/images mysql mariadb ;;
    postgres) scripts/images postgres15 postgres18 pgbouncer ;;
    esac
}

# The same packages and features every time, so that nothing is built twice.
cargo_test() { cargo test --workspace --exclude lock-bench --all-features "$@"; }

has_docker() { docker info >/dev/null 2>&1; }

# Each test process has its containers removed shortly after it ends. This has the script see to
# it before it exits. The label keeps it off the containers of other runs.
sweep_on_exit() {
    export FENCELOCK_TEST_RUN=$$-$RANDOM
    trap sweep EXIT
}

sweep() {
    local left
    for _ in {1..20}; do
        left=$(docker ps --all --quiet --filter "label=fencelock-test.run=$FENCELOCK_TEST_RUN" 2>/dev/null) || return 0
        [[ $left ]] || return 0
        xargs docker rm --force --volumes <<<"$left" >/dev/null 2>&1 || sleep 0.5
    done
    echo "$0: could not remove the containers $left" >&2
}
