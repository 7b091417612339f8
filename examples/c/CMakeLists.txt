cmake_minimum_required(VERSION 3.20)
project(PagedAttentionExample LANGUAGES C)

find_package(Quire 0.1 REQUIRED)

add_executable(paged_attention paged_attention.c)
target_link_libraries(paged_attention PRIVATE Quire::attention)
