cmake_minimum_required(VERSION 3.18)
project(o2flow LANGUAGES CXX)

find_package(OpenMP REQUIRED)
set(PACKAGE ${PROJECT_SOURCE_DIR}/src/o2flow)

# A CPU build of one folder's kernels, for one set of vector instructions. compute/cpu.py chooses among them at run
# time. The GPU builds compile the same module.cpp.
function(add_kernel_library folder instructions)
  set(target ${folder}_${instructions})
  set(source ${PACKAGE}/${folder}/kernels/module.cpp)
  add_library(${target} MODULE ${source})
  target_include_directories(${target} PRIVATE ${PACKAGE})
  target_compile_features(${target} PRIVATE cxx_std_17)
  # Contraction would round differently from the GPU. Idle lanes may overflow.
  target_compile_options(${target} PRIVATE -ffp-contract=off -fno-math-errno -fwrapv -Wall -Wextra ${ARGN})
  target_link_libraries(${target} PRIVATE OpenMP::OpenMP_CXX)
  set_target_properties(${target} PROPERTIES
    PREFIX "" SUFFIX ".so" OUTPUT_NAME _kernels_${instructions} LIBRARY_OUTPUT_DIRECTORY ${folder}
    CXX_VISIBILITY_PRESET hidden)
  install(TARGETS ${target} DESTINATION o2flow/${folder})
endfunction()

set(AVX2 -mavx2 -mbmi -mbmi2 -mpopcnt -mprfchw)  # Processors without prefetchw skip it.
# GCC 12 sometimes forgets to align an array on the stack, and then stores to it as if it had.
include(CheckCXXCompilerFlag)
check_cxx_compiler_flag(-Wa,-muse-unaligned-vector-move HAS_UNALIGNED_MOVES)
if(HAS_UNALIGNED_MOVES)
  list(APPEND AVX2 -Wa,-muse-unaligned-vector-move)
endif()

foreach(folder track its tpc ctf barrel qc compute)
  add_kernel_library(${folder} baseline)
  if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
    add_kernel_library(${folder} avx2 ${AVX2})
    add_kernel_library(${folder} avx512 ${AVX2} -mavx512f -mavx512dq -mavx512bw -mavx512vl -mprefer-vector-width=512)
  endif()
endforeach()

add_library(crash_stack MODULE ${PACKAGE}/framework/runtime/crash_stack.cpp)
target_compile_features(crash_stack PRIVATE cxx_std_17)
target_compile_options(crash_stack PRIVATE -Wall -Wextra)
set_target_properties(crash_stack PROPERTIES PREFIX "" SUFFIX ".so" OUTPUT_NAME _crash_stack)
install(TARGETS crash_stack DESTINATION o2flow/framework)

find_package(Threads REQUIRED)
add_library(records MODULE ${PACKAGE}/io/root/native/library.cpp)
target_include_directories(records PRIVATE ${PACKAGE})
target_compile_features(records PRIVATE cxx_std_17)
target_compile_options(records PRIVATE -Wall -Wextra)
target_link_libraries(records PRIVATE Threads::Threads)
set_target_properties(records PROPERTIES PREFIX "" SUFFIX ".so" OUTPUT_NAME _records CXX_VISIBILITY_PRESET hidden)
install(TARGETS records DESTINATION o2flow/io)
