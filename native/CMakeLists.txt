cmake_minimum_required(VERSION 3.26)
project(edge LANGUAGES C)

option(EDGE_WERROR "Treat warnings as errors" OFF)
option(EDGE_TSAN "Build the programs that run under ThreadSanitizer" OFF)

if(NOT CMAKE_SIZEOF_VOID_P EQUAL 8)
  message(FATAL_ERROR "Edge needs a 64-bit system. Install your board's arm64 image.")
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
find_package(Threads REQUIRED)

set(portable
  core/attention.c core/bandwidth.c core/experts.c core/ops.c core/pool.c core/program.c core/recurrence.c
  core/merge.c core/sample.c core/step.c cpu/dispatch.c cpu/scalar.c cpu/scalar_attention.c cpu/scalar_maps.c
  cpu/scalar_matmul.c cpu/scalar_recurrence.c cpu/scalar_router.c cpu/scalar_sketch.c
  core/expert_cache.c core/quantize.c core/reader.c core/sketch.c)
add_library(core STATIC ${portable})
target_include_directories(core PUBLIC include)
target_link_libraries(core PUBLIC Threads::Threads m)

# The contract: the compiler may fuse and reorder nothing, whatever flags the environment brings.
set(flags -ffp-contract=off -fno-fast-math -fno-strict-aliasing -Wall -Wextra -Wshadow -Wvla -Wdouble-promotion
  $<$<BOOL:${EDGE_WERROR}>:-Werror>)
target_compile_options(core PRIVATE ${flags})
# Lets the compiler vectorise the comparisons there. No value changes.
set_source_files_properties(core/quantize.c PROPERTIES COMPILE_OPTIONS -fno-trapping-math)

function(instruction_set name)
  target_sources(core PRIVATE cpu/${name}.c)
  set_source_files_properties(cpu/${name}.c PROPERTIES COMPILE_OPTIONS "${ARGN}")
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64")
  instruction_set(avx2 -mavx2 -mfma -mf16c -mtune=haswell)
  instruction_set(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni -mfma -mf16c)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64")
  # Scheduled for the in-order core of each generation; the out-of-order ones don't mind.
  instruction_set(neon -march=armv8-a -mtune=cortex-a53)
  instruction_set(dotprod -march=armv8.2-a+dotprod -mtune=cortex-a55)
  instruction_set(i8mm -march=armv8.2-a+dotprod+i8mm)
endif()

# The loaders are opened at run time, so nothing is linked. Vulkan needs its headers and a shader compiler.
add_library(gpu STATIC gpu/gpu.c gpu/opencl.c gpu/submit.c)
target_link_libraries(gpu PUBLIC core ${CMAKE_DL_LIBS})
target_compile_options(gpu PRIVATE ${flags})
include(CheckIncludeFile)
check_include_file(vulkan/vulkan_core.h HAS_VULKAN_HEADERS)
find_program(GLSLC glslc)
if(HAS_VULKAN_HEADERS AND GLSLC)
  target_sources(gpu PRIVATE gpu/vulkan.c gpu/vulkan_device.c)
  target_compile_definitions(gpu PRIVATE EDGE_HAS_VULKAN)
  set(shader_compiler ${GLSLC})
else()
  message(WARNING "Vulkan is left out. To have it, install glslc and libvulkan-dev, and build again.")
endif()

if(SKBUILD)
  find_package(Python REQUIRED COMPONENTS Interpreter Development.SABIModule)
  # The binding and the GPU kernels both read the header, with its tables expanded.
  add_custom_command(OUTPUT edge.i
    COMMAND ${CMAKE_C_COMPILER} -E -P -DEDGE_FOR_CFFI ${CMAKE_CURRENT_SOURCE_DIR}/include/edge.h -o edge.i
    DEPENDS include/edge.h include/operations.h)
  add_custom_target(declarations DEPENDS edge.i)

  file(GLOB kernel_sources CONFIGURE_DEPENDS gpu/kernels/*)
  add_custom_command(OUTPUT kernels/hash
    COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/gpu/assemble.py edge.i kernels ${shader_compiler}
    DEPENDS gpu/assemble.py declarations edge.i ${kernel_sources})
  add_custom_target(kernel_files ALL DEPENDS kernels/hash)
  install(DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/kernels DESTINATION edge)

  add_custom_command(OUTPUT _core.c
    COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/binding.py edge.i _core.c
    DEPENDS binding.py declarations edge.i)
  python_add_library(_core MODULE USE_SABI 3.11 WITH_SOABI _core.c)
  target_link_libraries(_core PRIVATE gpu)
  install(TARGETS _core DESTINATION edge)
else()
  add_executable(edge-check check/main.c check/harness.c check/rows.c check/matmul.c check/attention.c
    check/maps.c check/quantize.c check/recurrence.c check/sketch.c)
  add_executable(edge-replay check/replay.c)
  set(programs edge-check edge-replay)

  # The vector kernels take long to compile, so these take them from the core, as that was built.
  if(EDGE_TSAN)
    add_library(watched OBJECT ${portable})
    target_compile_options(watched PUBLIC -fsanitize=thread -g1 -O1 ${flags})
    target_link_options(watched PUBLIC -fsanitize=thread)
    target_include_directories(watched PUBLIC include)
    foreach(name threads replay)
      add_executable(tsan-${name} check/${name}.c)
      target_link_libraries(tsan-${name} PRIVATE watched)
      list(APPEND programs tsan-${name})
    endforeach()
  endif()
  foreach(program ${programs})
    target_link_libraries(${program} PRIVATE core)
    target_compile_options(${program} PRIVATE ${flags})
  endforeach()
endif()
