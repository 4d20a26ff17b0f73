# The toolchain of the manylinux_2_28 wheel: conda-forge's Clang, LLVM and glibc 2.28, which `make wheel` installs.
cmake_path(SET toolchain NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../build/toolchain)
set(CMAKE_C_COMPILER ${toolchain}/bin/clang)
set(CMAKE_CXX_COMPILER ${toolchain}/bin/clang++)
list(PREPEND CMAKE_PREFIX_PATH ${toolchain})

# manylinux_2_28 guarantees only GCC 7's libstdc++. The linker takes each symbol from that shared library if it is
# there, and otherwise from GCC 14's archive, as Red Hat's toolsets do. A process therefore has one copy of the state of
# exceptions and locales. <iostream> refers to `ios_base_library_init` only to require a newer library.
set(CMAKE_CXX_STANDARD_LIBRARIES
    "-nostdlib++ ${toolchain}/baseline/lib/libstdc++.so.6 -l:libstdc++.a -lm -lgcc \
     -Wl,--exclude-libs,libstdc++.a,--defsym,_ZSt21ios_base_library_initv=0")
