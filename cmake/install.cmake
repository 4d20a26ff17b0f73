# Installs the libraries, headers, CLI and the config files for `find_package(Kiln)`. A wheel has the same layout.
include(CMakePackageConfigHelpers)

set_target_properties(kiln_runtime PROPERTIES EXPORT_NAME runtime)
set_target_properties(kiln_command PROPERTIES EXPORT_NAME command)
install(TARGETS kiln kiln_runtime kiln_command EXPORT Kiln LIBRARY DESTINATION lib RUNTIME DESTINATION bin)
install(DIRECTORY include/kiln DESTINATION include)
install(EXPORT Kiln NAMESPACE Kiln:: FILE KilnConfig.cmake DESTINATION lib/cmake/Kiln)
write_basic_package_version_file(KilnConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/KilnConfigVersion.cmake DESTINATION lib/cmake/Kiln)

if(SKBUILD)
  install(PROGRAMS python/command.py DESTINATION ${SKBUILD_SCRIPTS_DIR} RENAME kiln)
endif()
