cmake_minimum_required(VERSION 3.24)
project(rotary LANGUAGES CXX)

find_package(kbay REQUIRED)
kbay_add_plugin(rotary DEVICE cpu SOURCES rotary.cpp)
