# Sourced by the scripts beside it: says which programs are needed, and installs the missing ones.

apt_packages=()
brew_packages=()
missing=()

# Debian and Homebrew keep Postgres's programs off the PATH.
extend_path() {
    for directory in /usr/lib/postgresql/*/bin {/opt/homebrew,/usr/local}/opt/postgresql@*/bin; do
        if [[ -x $directory/initdb ]]; then PATH=$PATH:$directory; fi
    done
}
extend_path
PATH=$PATH:/usr/sbin

# need PROGRAM APT_PACKAGE HOMEBREW_PACKAGE
need() {
    if ! command -v "$1" >/dev/null; then
        missing+=("$1")
        apt_packages+=("$2")
        brew_packages+=("$3")
    fi
}

install_missing() {
    if ((${#missing[@]} == 0)); then return; fi
    local as_root=(env DEBIAN_FRONTEND=noninteractive)
    if ((EUID != 0)); then as_root=(sudo "${as_root[@]}"); fi

    if command -v apt-get >/dev/null && command -v "${as_root[0]}" >/dev/null; then
        "${as_root[@]}" apt-get update -qq
        "${as_root[@]}" apt-get install -y -qq --no-install-recommends "${apt_packages[@]}"
    elif [[ $(uname) == Darwin ]] && command -v brew >/dev/null; then
        brew install "${brew_packages[@]}"
    else
        echo "Install these and put them on the PATH: ${missing[*]} (on Debian: ${apt_packages[*]})" >&2
        exit 1
    fi
    extend_path
}
