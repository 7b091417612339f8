cmake_minimum_required(VERSION 3.20)
project(QuireExamples LANGUAGES CXX)

find_package(Quire 0.1 REQUIRED)

add_executable(ask ask.cpp)
target_link_libraries(ask PRIVATE Quire::engine)

add_executable(search search.cpp)
target_link_libraries(search PRIVATE Quire::engine)
