cmake_minimum_required(VERSION 3.18)
project(feedline LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

# Each file in native/bindings becomes the module feedline._native.<name>.
file(GLOB bindings CONFIGURE_DEPENDS native/bindings/*.cpp)
foreach(binding ${bindings})
  get_filename_component(name ${binding} NAME_WE)
  nanobind_add_module(${name} NOMINSIZE NB_DOMAIN feedline ${binding})
  target_include_directories(${name} PRIVATE native)
  install(TARGETS ${name} LIBRARY DESTINATION feedline/_native)
endforeach()
