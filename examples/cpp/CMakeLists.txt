cmake_minimum_required(VERSION 3.20)
project(AskExample LANGUAGES CXX)

find_package(Quire 0.1 REQUIRED)

add_executable(ask ask.cpp)
target_link_libraries(ask PRIVATE Quire::engine)
