# Makes llama-cpp-python quick to compile, for `make test`. CMake reads this after llama.cpp's project().

set(LLAMA_BUILD_COMMON OFF)  # the package forces it on, and never loads it
set(GGML_LLAMAFILE OFF CACHE BOOL "")
set(LLAMA_ALL_WARNINGS OFF CACHE BOOL "")

function(compile_quickly)
  # libllama only builds graphs and tokenises. Most of its compile time would go on reading headers.
  target_compile_options(llama PRIVATE -O0)
  target_precompile_headers(llama PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}/src/llama-model.h" <algorithm> <sstream>)
  target_compile_options(ggml PRIVATE -O0)
  target_compile_options(ggml-base PRIVATE $<IF:$<COMPILE_LANGUAGE:C>,-O1,-O0>)
  target_compile_options(ggml-cpu PRIVATE -O1)
endfunction()
cmake_language(DEFER CALL compile_quickly)
