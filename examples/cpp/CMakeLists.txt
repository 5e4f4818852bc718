cmake_minimum_required(VERSION 3.22)
project(subito_example CXX)

find_package(subito REQUIRED)

add_executable(example main.cpp)
target_link_libraries(example PRIVATE subito::subito)
