# shellcheck shell=bash
# What the scripts here share: finding the checkout, and installing what is missing.

set -euo pipefail
cd -P "$(dirname "${BASH_SOURCE[0]}")/.."

# shellcheck disable=SC2034 # for the scripts that source this
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
environments=${XDG_CACHE_HOME:-$HOME/.cache}/rankwise/environments

say() { printf '\n== %s\n' "$*" >&2; }

die() {
    echo "error: $*" >&2
    exit 1
}

# use_profile DEFAULT: sets `profile`, and `built` to its folder. The tests ask for dev, which they have built already.
# shellcheck disable=SC2034
use_profile() {
    profile=${RANKWISE_PROFILE:-$1}
    built=$target/${profile/#dev/debug}
}

# Looks for what a Debian package gives, so that a cluster's own MPI or compiler counts.
has() {
    case $1 in
        rust) [[ $(cargo --version) =~ ^cargo\ 1\.([0-9]+) ]] && ((BASH_REMATCH[1] >= 89)) ;;
        build-essential) command -v cc && command -v c++ ;;
        openmpi-bin) command -v mpirun ;;
        libopenmpi-dev) command -v mpicc && echo '#include <mpi.h>' | mpicc -E -x c - ;;
        libclang-dev) [[ -n ${LIBCLANG_PATH:-} ]] || compgen -G '/usr/lib*/libclang.so*' || compgen -G '/usr/lib/llvm*/lib/libclang.so' ;;
        python3-venv) python3 -c 'import ensurepip, venv' ;;
        iproute2) PATH=$PATH:/usr/sbin command -v ip ;;
        libsndfile1) compgen -G '/usr/lib*/libsndfile.so.1' || compgen -G '/usr/lib/*/libsndfile.so.1' ;;
        asterisk-*) dpkg-query -W -f '${Status}' "$1" | grep -q 'ok installed' ;;
        *) command -v "$1" ;;
    esac >/dev/null 2>&1
}

need_packages() {
    local package missing=() as_root=()
    for package; do has "$package" || missing+=("$package"); done
    ((${#missing[@]})) || return 0
    has apt-get || die "install your system's equivalents of these Debian packages: ${missing[*]}"
    if ((EUID != 0)); then
        has sudo || die "ask an administrator to run: apt-get install ${missing[*]}"
        as_root=(sudo)
    fi
    say "installing ${missing[*]}"
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# need_rust [PACKAGE...]
need_rust() {
    has rust || PATH=${CARGO_HOME:-$HOME/.cargo}/bin:$PATH
    has rust || die "install Rust 1.89 or later first, from https://rustup.rs"
    need_packages build-essential "$@"
    # rustc's allocator then asks for huge pages, with which it compiles faster.
    export MALLOC_CONF=${MALLOC_CONF:-thp:always,metadata_thp:always}
}

need_rust_and_mpi() {
    need_rust openmpi-bin libopenmpi-dev libclang-dev
    # Open MPI otherwise refuses root, and more ranks than cores.
    ((EUID != 0)) || export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
    export OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
}

# tch links the torch of the tests' environment.
need_torch() {
    local site
    UV_EXCLUDE=tests/requirements-left-out.txt use_python tests tests install_with_uv
    site=$(python -c 'import sysconfig; print(sysconfig.get_path("platlib"))')
    export LIBTORCH_USE_PYTORCH=1 LD_LIBRARY_PATH=$site/torch/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
    # On libtorch's headers, g++ otherwise spends a fifth of its time collecting garbage.
    export CXXFLAGS=${CXXFLAGS:---param=ggc-min-heapsize=1500000}
}

# Cargo keeps what it builds through a wrapper apart, so whatever wants to reuse the tests' builds calls this.
use_test_builds() { export RUSTC_WORKSPACE_WRAPPER=$PWD/launch/rustc-for-tests; }

# use_wheel PROFILE: builds the Python package, and installs it into a folder of its own beside the active environment.
use_wheel() {
    local folder=$target/python-$1 features=()
    rm -rf "$folder"
    [[ $1 != dev ]] || features=(--features like-tests)
    maturin build --quiet --profile "$1" "${features[@]}" --compatibility linux --auditwheel skip --out "$folder/wheel"
    pip install --quiet --disable-pip-version-check --no-deps --target "$folder/site" "$folder"/wheel/*.whl
    export PYTHONPATH=$folder/site PATH=$folder/site/bin:$PATH
}

# install_with_pip ENVIRONMENT ARGUMENT... Few of the modules are ever imported, and those are compiled then.
install_with_pip() { "$1/bin/pip" install --quiet --disable-pip-version-check --no-compile "${@:2}"; }

# The same in a third of the CPU time, but without pip's settings.
install_with_uv() {
    install_with_pip "$1" uv==0.14.0
    UV_HTTP_TIMEOUT=${UV_HTTP_TIMEOUT:-300} "$1/bin/uv" pip install --quiet --system-certs --python "$1" "${@:2}"
}

# use_python NAME FOLDER [INSTALLER]: activates an environment made from FOLDER/requirements.txt, and from
# FOLDER/requirements-no-deps.txt where there is one. It is made anew when they change.
use_python() {
    local environment=$environments/$1 install=${3:-install_with_pip} wanted
    need_packages python3-venv
    wanted=$(cat "$2"/requirements*.txt)
    if [[ $(cat "$environment/installed" 2>/dev/null) != "$wanted" ]] || ! "$environment/bin/python" -c ''; then
        say "making a Python environment in $environment"
        python3 -m venv --clear "$environment"
        "$install" "$environment" -r "$2/requirements.txt"
        [[ ! -f $2/requirements-no-deps.txt ]] || "$install" "$environment" --no-deps -r "$2/requirements-no-deps.txt"
        echo "$wanted" >"$environment/installed"
    fi
    unset PYTHONDONTWRITEBYTECODE
    export VIRTUAL_ENV=$environment PATH=$environment/bin:$PATH
}
