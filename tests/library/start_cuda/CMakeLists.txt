# A user's project, which test_installed.py builds.
cmake_minimum_required(VERSION 3.20)
project(StartCuda LANGUAGES CXX)

find_package(Quire REQUIRED)

add_executable(start_cuda main.cpp)
target_link_libraries(start_cuda PRIVATE Quire::engine)
