# shellcheck shell=bash
# What the scripts need from a fresh machine. Sourced from the root of the checkout.

venv=$PWD/target/venv

fail() {
    echo "$0: $*" >&2
    exit 1
}

# Installs Debian packages where that takes no password.
apt_install() {
    local as_root=()
    command -v apt-get >/dev/null || return 1
    if ((EUID != 0)); then
        sudo -n true 2>/dev/null || return 1
        as_root=(sudo -n)
    fi
    echo "$0: installing $* with apt-get" >&2
    "${as_root[@]}" apt-get update -qq >&2 || true
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq --no-install-recommends --option DPkg::Lock::Timeout=600 "$@" >&2
}

# provide PROGRAM PACKAGE...: succeeds if the program is there, or is once the packages are installed.
provide() {
    command -v "$1" >/dev/null || apt_install "${@:2}"
}

set_up_rust() {
    command -v cargo >/dev/null || PATH=${CARGO_HOME:-$HOME/.cargo}/bin:$PATH
    command -v cargo >/dev/null || fail "cargo is missing: install Rust from https://rustup.rs"
    provide cc gcc libc6-dev || fail "a C compiler is missing: install gcc or clang"
}

require_python() {
    provide python3 python3 python3-venv || fail "python3 is missing: install Python 3.11 or later"
    python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
        fail "$(python3 --version) is too old: put Python 3.11 or later on PATH as python3"
    python3 -c 'import ensurepip' 2>/dev/null || apt_install python3-venv ||
        fail "Python's venv module is missing: install python3-venv"
}

# Makes $venv, with what tests/requirements.txt lists and this checkout's Python client.
set_up_python() {
    if [[ ! -x $venv/bin/python ]] || ! cmp -s tests/requirements.txt "$venv/requirements.txt"; then
        make_venv
    fi
    local packages=("$venv"/lib/python*/site-packages)
    [[ -e ${packages[0]}/napbox.pth ]] || echo "$PWD/python" >"${packages[0]}/napbox.pth"
}

make_venv() {
    require_python
    echo "$0: installing tests/requirements.txt into $venv" >&2
    python3 -m venv --clear "$venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check --constraint tests/requirements.txt uv
    # uv is much quicker, but only pip knows of a mirror named in pip's own settings.
    # Sandboxes see the environment read-only, so without bytecode each server would compile itself anew.
    "$venv/bin/uv" pip install --quiet --compile-bytecode --python "$venv/bin/python" --requirement tests/requirements.txt ||
        "$venv/bin/pip" install --quiet --disable-pip-version-check --requirement tests/requirements.txt
    cp tests/requirements.txt "$venv/requirements.txt"
}

# Takes conda-forge's build, since compiling it would take minutes.
set_up_cargo_deny() {
    local prefix=$PWD/target/cargo-deny
    PATH=$PATH:$prefix/bin
    command -v cargo-deny >/dev/null ||
        micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge cargo-deny=0.19 ||
        fail "cargo-deny is missing: run \`cargo install --locked cargo-deny\`, or install micromamba"
}

set_up_actionlint() {
    local prefix=$PWD/target/actionlint
    PATH=$PATH:$prefix/bin
    command -v actionlint >/dev/null ||
        micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge actionlint=1.7 ||
        fail "actionlint is missing: install it, or micromamba"
}

set_up_maturin() {
    local version=1.16.0
    local prefix=$PWD/target/maturin-$version
    require_python
    if [[ ! -x $prefix/bin/maturin ]]; then
        python3 -m venv --clear "$prefix"
        "$prefix/bin/pip" install --quiet --disable-pip-version-check "maturin==$version"
    fi
    PATH=$prefix/bin:$PATH
}

# Builds the program as the tests need it, unless NAPBOX_BINARY names one.
build_for_development() {
    if [[ -z ${NAPBOX_BINARY:-} ]]; then
        # An example brings in the tests' features, so `cargo test --workspace` builds nothing twice.
        cargo build --workspace --bin napbox --example chat
        export NAPBOX_BINARY=${CARGO_TARGET_DIR:-target}/debug/napbox
    fi
}

# Builds the optimised program, unless NAPBOX_BINARY names one.
build_release() {
    if [[ -z ${NAPBOX_BINARY:-} ]]; then
        set_up_rust
        cargo build --release --locked
        export NAPBOX_BINARY=${CARGO_TARGET_DIR:-target}/release/napbox
    fi
}
