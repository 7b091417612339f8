find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)

set(QUIRE_SKIPPED_TESTS "" CACHE STRING "Tests that CTest leaves out, as GoogleTest patterns")

# Tests spend their time in the libraries, so they are compiled for a short build instead.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-O0>")

# All that CTest runs, without the programs that only pytest needs.
add_custom_target(ctest_programs)

# quire_test(NAME SOURCES ... LIBRARIES ... [EXCEPT ...]) defines the program NAME_test and the CTest test NAME.
# EXCEPT takes GoogleTest patterns for the parts of the program that other CTest tests run.
function(quire_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES;EXCEPT")
  add_executable(${name}_test ${arg_SOURCES})
  target_link_libraries(${name}_test PRIVATE ${arg_LIBRARIES} GTest::gmock GTest::gtest_main rapidcheck)
  target_compile_definitions(${name}_test PRIVATE QUIRE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  # The checks of each pointer's use take a third of the time to compile. The libraries under test keep them.
  target_compile_options(${name}_test PRIVATE $<$<CONFIG:Sanitize>:-fno-sanitize=null,alignment,pointer-overflow,vptr>)
  quire_unite(${name}_test)
  add_dependencies(ctest_programs ${name}_test)
  add_test(NAME ${name} COMMAND ${name}_test --gtest_brief=1)
  string(JOIN ":" left_out ${arg_EXCEPT} ${QUIRE_SKIPPED_TESTS})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "RC_PARAMS=seed=1;GTEST_FILTER=-${left_out}")
endfunction()

# The CTest test NAME_hopper: those of NAME_test that need sm90. Where they skip, the others still pass.
function(quire_hopper_test name)
  add_test(NAME ${name}_hopper COMMAND ${name}_test)
  set_property(TEST ${name}_hopper PROPERTY ENVIRONMENT GTEST_FILTER=Hopper/*)
  set_tests_properties(${name}_hopper PROPERTIES LABELS "cuda;hopper" SKIP_REGULAR_EXPRESSION "\\[  SKIPPED \\]")
endfunction()

# quire_test for a program with OnEachDevice tests, whose CUDA parts become NAME_cuda and NAME_hopper.
function(quire_device_test name)
  quire_test(${name} ${ARGN} EXCEPT Cuda/* Hopper/*)
  if(QUIRE_CUDA)
    add_test(NAME ${name}_cuda COMMAND ${name}_test --gtest_filter=Cuda/*)
    set_tests_properties(${name}_cuda PROPERTIES LABELS cuda SKIP_REGULAR_EXPRESSION "\\[  SKIPPED \\]")
    quire_hopper_test(${name})
  endif()
endfunction()

add_subdirectory(kernels/cpu)
add_subdirectory(backend)
add_subdirectory(model)
add_subdirectory(cache)
add_subdirectory(scheduler)
add_subdirectory(sampling)
add_subdirectory(speculation)
add_subdirectory(grammar)
add_subdirectory(engine)
add_subdirectory(library)
add_subdirectory(base)
add_subdirectory(checkpoint)
add_subdirectory(hub)
add_subdirectory(cli)
add_subdirectory(text)
add_subdirectory(golden)

if(QUIRE_CUDA)
  add_subdirectory(kernels/cuda)
  add_subdirectory(backend/cuda)
  add_subdirectory(e2e)
endif()

add_subdirectory(chat)
add_subdirectory(serving)
add_subdirectory(api)
add_subdirectory(batch)

add_subdirectory(server)

add_subdirectory(fuzz)
