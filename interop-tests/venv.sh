# Sourced, from their own folder, by the scripts that run Python tests. It makes the one environment that they share,
# and puts it and the debug binaries on the path.
target=$(cd .. && realpath -m "${CARGO_TARGET_DIR:-target}")
work=$target/interop-tests
[ -d "$work/venv" ] || python3 -m venv "$work/venv"
export PATH="$work/venv/bin:$target/debug:$PATH" PYTHONDONTWRITEBYTECODE=1
pip install --quiet --disable-pip-version-check --requirement requirements.txt
