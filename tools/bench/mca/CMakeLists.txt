# The drivers: `edge` against the core, and with -DLLAMACPP=ROOT, `peer-NAME` against ggml for each of PEER_CPUS.
cmake_minimum_required(VERSION 3.26)
project(drivers LANGUAGES C)

if(NOT LLAMACPP)
  add_subdirectory(../../../native native EXCLUDE_FROM_ALL)
  add_executable(edge edge.c)
  target_link_libraries(edge PRIVATE core)
  target_compile_options(edge PRIVATE -Wall -Wextra -Werror)
  return()
endif()

enable_language(CXX)
set(BUILD_SHARED_LIBS OFF)
set(GGML_NATIVE OFF)
set(GGML_OPENMP OFF)
set(GGML_CCACHE OFF)
set(GGML_LLAMAFILE ON) # as in llama.cpp's own builds
add_subdirectory(${LLAMACPP}/ggml ggml EXCLUDE_FROM_ALL)

# ggml's CPU back end again for each core, with the flag that its native build would choose there.
get_target_property(sources ggml-cpu SOURCES)
list(TRANSFORM sources PREPEND ${LLAMACPP}/ggml/src/ REGEX "^ggml-cpu")
foreach(cpu IN LISTS PEER_CPUS)
  add_executable(peer-${cpu} peer.c ${sources})
  target_link_libraries(peer-${cpu} PRIVATE ggml-base)
  target_compile_features(peer-${cpu} PRIVATE cxx_std_17)
  target_compile_options(peer-${cpu} PRIVATE -mcpu=${cpu})
  target_compile_definitions(peer-${cpu} PRIVATE $<TARGET_PROPERTY:ggml-cpu,COMPILE_DEFINITIONS>)
  target_include_directories(peer-${cpu} PRIVATE $<TARGET_PROPERTY:ggml-cpu,INCLUDE_DIRECTORIES>)
endforeach()
