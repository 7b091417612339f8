# Runs during `cmake --install`, with the variables that install_engine.cmake sets. It copies the libraries of .deps
# that Quire loads, which find each other by $ORIGIN, and the licences of all that comes from .deps.
cmake_policy(VERSION 3.26...4.3)

set(header_only_packages cli11 cpp-httplib nlohmann_json)
cmake_path(APPEND CMAKE_INSTALL_PREFIX "${library_folder}" OUTPUT_VARIABLE library_folder)
cmake_path(APPEND CMAKE_INSTALL_PREFIX "${license_folder}" OUTPUT_VARIABLE license_folder)

# The engine's library and the CUDA backend load nothing from .deps that the program does not.
file(GET_RUNTIME_DEPENDENCIES EXECUTABLES "${program}" RESOLVED_DEPENDENCIES_VAR loaded)

# OpenSSL, Kerberos and curl have the path of .deps compiled in, and read configuration, plugins and certificates
# from there. On another machine anyone may be able to create that path. So it is overwritten with one of the same
# length, under which no file can exist.
function(erase_deps_path file)
  file(REAL_PATH "${deps}" real_deps)
  foreach(path IN ITEMS "${real_deps}" "${deps}")
    string(LENGTH "${path}" length)
    string(REPEAT / ${length} slashes)
    string(SUBSTRING "/dev/null${slashes}" 0 ${length} nowhere)
    string(REGEX REPLACE "[][\\.*^$|]" "\\\\\\0" pattern "${path}")
    execute_process(COMMAND "${CMAKE_COMMAND}" -E env LC_ALL=C sed -i "s|${pattern}|${nowhere}|g" "${file}"
      COMMAND_ERROR_IS_FATAL ANY)
  endforeach()
endfunction()

set(bundled "")
foreach(path IN LISTS loaded)
  cmake_path(IS_PREFIX deps "${path}" NORMALIZE in_deps)
  if(in_deps)
    # One file, under the name that the loader asks for, since a wheel cannot hold links.
    cmake_path(GET path FILENAME name)
    file(REAL_PATH "${path}" real_path)
    file(INSTALL "${real_path}" DESTINATION "${library_folder}" RENAME ${name} MESSAGE_NEVER)
    erase_deps_path("$ENV{DESTDIR}${library_folder}/${name}")
    list(APPEND bundled ${name})
  endif()
endforeach()

file(WRITE "${index}"
  "Quire comes with these packages of conda-forge, unchanged but for the path at which they were\n"
  "installed. Their licences are in this folder.\n"
  "Each package's recipe, at https://github.com/conda-forge, names its source code.\n\n")

# conda-meta has a record of each package, which lists its files.
file(GLOB records "${deps}/conda-meta/*.json")
foreach(path IN LISTS records)
  file(READ "${path}" record)
  foreach(key name version build license files)
    string(JSON ${key} GET "${record}" ${key})
  endforeach()
  set(is_shipped OFF)
  foreach(file IN LISTS bundled)
    string(FIND "${files}" "\"lib/${file}\"" place)
    if(place GREATER -1)
      set(is_shipped ON)
    endif()
  endforeach()
  if(NOT is_shipped AND NOT name IN_LIST header_only_packages)
    continue()
  endif()

  file(APPEND "${index}" "${name} ${version} ${build}: ${license}\n")
  file(INSTALL "${deps}/licenses/${name}" DESTINATION "${license_folder}" MESSAGE_NEVER)
endforeach()

file(INSTALL "${index}" DESTINATION "${license_folder}")
# GCC's packages hold their exception to the GPL, but not the GPL. Debian and Ubuntu have it here.
file(INSTALL /usr/share/common-licenses/GPL-3 DESTINATION "${license_folder}" OPTIONAL)
