# The part of ./dev that builds, tests and packages for other systems.

# conda_environment NAME ARGUMENT...: makes build-tools/NAME from conda-forge's packages.
conda_environment() {
  [[ -e $tools/$1/installed ]] && return
  if ! command -v micromamba >/dev/null; then
    say "this needs micromamba, for conda-forge's ${*:2}"
    return 1
  fi
  say "installing into build-tools/$1: ${*:2}"
  CONDA_OVERRIDE_WIN=10 micromamba create --yes --quiet --prefix "$tools/$1" \
    --override-channels --channel conda-forge "${@:2}" >&2
  touch "$tools/$1/installed"
}

# foreign_wheels FOLDER PLATFORM REQUIREMENTS: unpacks the wheels of another system.
foreign_wheels() {
  local list=$root/requirements/$3.txt
  cmp -s "$list" "$1/installed-$3" && return
  say "installing into $1: requirements/$3.txt"
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile --upgrade \
    --target "$1" --platform "$2" --python-version 3.12 --only-binary :all: -r "$list" >&2
  cp "$list" "$1/installed-$3"
}

# target_python TARGET VERSION
target_python() {
  local platform=linux-64
  [[ $1 == windows ]] && platform=win-64
  conda_environment "$1-python$2" --platform $platform "python=$2"
}

# configure_target TARGET [CMAKE OPTION...]
configure_target() {
  case $1 in
    windows) apt_install g++-mingw-w64-x86-64-posix ;;
    aarch64) apt_install g++-aarch64-linux-gnu ;;
    manylinux) install_manylinux_compiler ;;
    *)
      say "the target is windows, aarch64 or manylinux, not $1"
      return 2
      ;;
  esac
  install_tools
  build=$root/build-$1
  library_sources CLI11:cli11 NLOHMANN_JSON:nlohmann-json3 GTEST:googletest
  # Of /usr/include, another system's compiler may see only these headers.
  mkdir -p "$tools/include"
  ln -sfn /usr/include/{protozero,xxhash.h} "$tools/include"
  quietly cmake -S "$root" --preset "$1" "${source_options[@]}" \
    -D{PROTOZERO,XXHASH}"_INCLUDE_DIR=$tools/include" "-DPython_EXECUTABLE=$venv/bin/python" "${@:2}"
}

install_manylinux_compiler() {
  conda_environment manylinux gxx_linux-64=12 sysroot_linux-64=2.28
  # Its settings would have every binary search this folder at run time.
  sed -i -E 's/-rpath [^ }]+//' "$tools"/manylinux/lib/gcc/*/*/specs
}

start_wine() {
  apt_install wine wine64
  export WINEPREFIX=$tools/wine WINEDEBUG=-all LC_ALL=C.UTF-8
  export WINEDLLOVERRIDES='mscoree,mshtml=;winemenubuilder.exe=d'
  mkdir -p "$WINEPREFIX"
  # Started by a test, its services would hold that test's pipes open.
  wineserver --persistent || true
  trap 'wineserver --kill' EXIT
  wineboot &>/dev/null
  wine winecfg -v win10 &>/dev/null
}

# test_target TARGET [--quick] [ARGUMENT...]
test_target() {
  local target=$1 programs=(all) quick=() only=() status=0
  shift
  if [[ ${1-} == --quick ]]; then
    programs=(subito_cli subito_ort base_test session_test)
    only=(--tests-regex '^(base|session)$')
    quick=(--quick)
    shift
  fi
  configure_target "$target"
  requirements test
  case $target in
    windows)
      start_wine
      apt_install espeak-ng
      requirements no-deps --no-deps --ignore-requires-python
      target_python windows 3.12
      foreign_wheels "$tools/windows-python3.12/Lib/site-packages" win_amd64 test-windows
      foreign_wheels "$tools/windows-nvrtc" win_amd64 nvrtc
      export WINEPATH=Z:$tools/windows-nvrtc/nvidia/cu13/bin/x86_64
      make_wheel windows 3.12 "$build/wheel"
      ;;
    aarch64)
      apt_install qemu-user
      foreign_wheels "$tools/aarch64-nvrtc" manylinux2014_aarch64 nvrtc
      export QEMU_LD_PREFIX=/usr/aarch64-linux-gnu QEMU_CPU=cortex-a76
      export QEMU_SET_ENV=LD_LIBRARY_PATH=$tools/aarch64-nvrtc/nvidia/cu13/lib
      ;;
    manylinux)
      foreign_wheels "$tools/manylinux-site" manylinux_2_28_x86_64 build
      make_wheel manylinux 3.12 "$build/wheel"
      ;;
  esac
  compile "${programs[@]}"
  cd "$root"
  (($#)) || ctest --test-dir "$build" --output-on-failure --timeout 7200 "${only[@]}" || status=$?
  PYTHONPATH=tests/python "$venv/bin/python" -m pytest tests/targets --target "$target" "${quick[@]}" "$@" || status=$?
  return "$status"
}

# make_wheel TARGET PYTHON FOLDER. scikit-build-core cannot build for another system's Python, so it
# packs only the Python files, and CMake's installation is added to them.
make_wheel() {
  local staging=$root/build-$1/staging python=cp${2/./} abi=cp${2/./} platform=linux_x86_64
  [[ $2 == 3.12 ]] && abi=abi3
  [[ $1 == windows ]] && platform=win_amd64
  target_python "$1" "$2"
  configure_target "$1" -DSKBUILD=ON -DSUBITO_PYTHON=ON "-DSUBITO_TARGET_PYTHON=$tools/$1-python$2"
  requirements package
  compile subito_cli subito_ort subito_python
  rm -rf "$staging"
  mkdir -p "$3"
  quietly "$venv/bin/python" -m pip wheel --no-deps --no-build-isolation --wheel-dir "$staging" \
    --config-settings wheel.cmake=false --config-settings wheel.platlib=true "$root"
  quietly "$venv/bin/wheel" unpack --dest "$staging/files" "$staging"/*.whl
  local files=("$staging"/files/*)
  quietly cmake --install "$build" --strip --prefix "${files[0]}/subito"
  sed -i "s/^Tag: .*/Tag: $python-$abi-$platform/" "${files[0]}"/*.dist-info/WHEEL
  if [[ $1 == windows ]]; then
    "$venv/bin/wheel" pack --dest-dir "$3" "${files[0]}" >&2
  else
    quietly "$venv/bin/wheel" pack --dest-dir "$staging/files" "${files[0]}"
    PATH=$venv/bin:$PATH quietly auditwheel repair --plat manylinux_2_28_x86_64 --only-plat \
      --wheel-dir "$3" "$staging"/files/*.whl
  fi
  configure_target "$1" -USKBUILD -DSUBITO_PYTHON=OFF
}

# make_archive TARGET SYSTEM FOLDER
make_archive() {
  configure_target "$1"
  compile subito_cli subito_ort
  local name
  name=subito-$(sed -n 's/^CMAKE_PROJECT_VERSION:STATIC=//p' "$build/CMakeCache.txt")-$2
  rm -rf "$build/staging"
  quietly cmake --install "$build" --strip --prefix "$build/staging/$name"
  cp "$root/LICENSE" "$build/staging/$name"
  mkdir -p "$3"
  if [[ $1 == windows ]]; then
    cmake -E chdir "$build/staging" cmake -E tar cf "$3/$name.zip" --format=zip "$name"
  else
    tar -C "$build/staging" --owner 0 --group 0 -czf "$3/$name.tar.gz" "$name"
  fi
}

dev_package() {
  local target version targets=(manylinux windows aarch64)
  local -A systems=([manylinux]=linux-x86_64 [windows]=windows-x64 [aarch64]=linux-aarch64)
  [[ ${1-} == --target ]] && targets=("$2")
  for target in "${targets[@]}"; do
    make_archive "$target" "${systems[$target]-}" "$root/dist"
    [[ $target == aarch64 ]] && continue
    for version in 3.10 3.11 3.12; do make_wheel "$target" $version "$root/dist"; done
  done
  ls "$root/dist"
}
