# Ways to install a program, for the scripts beside this file. Each says what it will do before it does it.

have() { command -v "$1" >/dev/null; }

fail() {
    echo "$*" >&2
    exit 1
}

# True for root, and where sudo needs no password or has a terminal at which to ask for one.
can_use_apt() {
    have apt-get && { [ "$(id -u)" = 0 ] || { have sudo && { [ -t 0 ] || sudo -n true 2>/dev/null; }; }; }
}

apt_install() {
    local as_root=""
    [ "$(id -u)" = 0 ] || as_root=sudo
    echo "Installing $1 with apt-get${as_root:+, through sudo}."
    $as_root apt-get update -qq || true  # one broken source need not be the one that has the package
    $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$1"
}

# apt_unpack FOLDER PACKAGE. It needs no root, and starts none of the services that installing the package would.
apt_unpack() (
    echo "Unpacking the system's $2 package into $1."
    mkdir -p "$1/lists/partial" && cd "$1" || exit
    trap 'rm -rf lists ./*.deb' EXIT
    own=(-qq -o "Dir::State::Lists=$PWD/lists" -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache= -o "APT::Sandbox::User=$(id -un)")
    apt-get "${own[@]}" update || true  # one broken source need not be the one that has the package
    apt-get "${own[@]}" download "$2" && dpkg-deb --extract "$2"_*.deb .
)

conda_program() { command -v micromamba || command -v mamba || command -v conda; }

# conda_install FOLDER PACKAGE
conda_install() {
    echo "Installing $2 from conda-forge into $1."
    "$(conda_program)" create --yes --quiet --prefix "$PWD/$1" --override-channels --channel conda-forge "$2"
}
