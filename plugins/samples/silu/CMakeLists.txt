cmake_minimum_required(VERSION 3.24)
project(silu LANGUAGES C)

find_package(kbay REQUIRED)
kbay_add_plugin(silu DEVICE cpu SOURCES silu.c)
target_link_libraries(silu PRIVATE m)
