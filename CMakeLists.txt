cmake_minimum_required(VERSION 3.18)
project(o2flow LANGUAGES CXX)

find_package(OpenMP REQUIRED)

# The CPU build of one folder's kernels. The GPU builds compile the same files at run time.
function(add_kernel_library folder)
  add_library(${folder} MODULE ${folder}/kernels/module.cpp)
  target_include_directories(${folder} PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_features(${folder} PRIVATE cxx_std_17)
  # Contraction would round differently from the GPU.
  target_compile_options(${folder} PRIVATE -ffp-contract=off -fno-math-errno -Wall -Wextra)
  target_link_libraries(${folder} PRIVATE OpenMP::OpenMP_CXX)
  set_target_properties(${folder} PROPERTIES
    PREFIX "" SUFFIX ".so" OUTPUT_NAME _cpu_kernels LIBRARY_OUTPUT_DIRECTORY ${folder} CXX_VISIBILITY_PRESET hidden)
  install(TARGETS ${folder} DESTINATION o2flow/${folder})
endfunction()

add_kernel_library(compute)
add_kernel_library(its)
add_kernel_library(tpc)

add_library(crash_stack MODULE framework/runtime/crash_stack.cpp)
target_compile_features(crash_stack PRIVATE cxx_std_17)
target_compile_options(crash_stack PRIVATE -Wall -Wextra)
set_target_properties(crash_stack PROPERTIES PREFIX "" SUFFIX ".so" OUTPUT_NAME _crash_stack)
install(TARGETS crash_stack DESTINATION o2flow/framework)
