# shellcheck shell=bash
# Sourced by the other scripts: finds or installs Python 3.14 and libarchive, and keeps .venv installed.

repository=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$repository/.venv

is_usable() {
  "$1" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 14))' 2>/dev/null
}

python_from_uv() {
  "$1" python install --no-bin 3.14 >&2 && "$1" python find --system 3.14
}

# Prints the path of an interpreter. Everything else goes to standard error.
find_python() {
  local private=$repository/.python candidate
  for candidate in "${PYTHON:-}" python3.14 python3 "$private/conda/bin/python"; do
    is_usable "$candidate" && command -v "$candidate" && return
  done
  echo "Python 3.14 is not installed, so a private copy is fetched." >&2
  command -v uv >/dev/null && python_from_uv uv && return
  for candidate in micromamba mamba conda; do
    command -v "$candidate" >/dev/null &&
      "$candidate" create --quiet --yes --prefix "$private/conda" \
        --override-channels --channel conda-forge python=3.14 >&2 &&
      echo "$private/conda/bin/python" && return
  done
  python3 -m venv "$private/uv" >&2 && "$private/uv/bin/pip" install --quiet uv >&2 &&
    python_from_uv "$private/uv/bin/uv" && return
  echo "Cannot get Python 3.14. Install it, uv or micromamba, and try again." >&2
  return 1
}

# RAR and 7z need it. The program also looks for it in .venv/lib.
ensure_libarchive() {
  local private=$repository/.python/libarchive candidate sudo=
  [ -e "$venv/lib/libarchive.so.13" ] && return
  "$venv/bin/python" -c 'import ctypes.util as u; exit(not u.find_library("archive"))' && return
  echo "Installing libarchive, which reads RAR and 7z." >&2
  for candidate in micromamba mamba conda; do
    command -v "$candidate" >/dev/null &&
      "$candidate" create --quiet --yes --prefix "$private" \
        --override-channels --channel conda-forge libarchive >&2 &&
      ln -sf "$private/lib/libarchive.so.13" "$venv/lib/" && return
  done
  [ "$(id -u)" = 0 ] || sudo=sudo
  command -v apt-get >/dev/null && $sudo apt-get update -qq >&2 &&
    $sudo apt-get install -qq --yes --no-install-recommends libarchive-tools >&2 && return
  echo "Cannot get libarchive. Until you install it, RAR and 7z files are only listed." >&2
}

# `ensure_environment` installs the program; `ensure_environment dev` adds the test tools.
ensure_environment() {
  local extra=${1:-} python
  local stamp=$venv/installed-${extra:-program}
  if ! is_usable "$venv/bin/python"; then
    python=$(find_python)
    "$python" -m venv --clear "$venv"
  fi
  if ! cmp -s "$repository/pyproject.toml" "$stamp"; then
    echo "Installing into $venv" >&2
    "$venv/bin/pip" install --quiet --disable-pip-version-check \
      --editable "$repository${extra:+[$extra]}"
    ensure_libarchive
    cp "$repository/pyproject.toml" "$stamp"
  fi
}
