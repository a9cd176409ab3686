cmake_minimum_required(VERSION 3.17)
project(consumer C CXX)

find_package(allsum 0.1 REQUIRED)

add_executable(hello_c hello.c)
target_link_libraries(hello_c allsum::shared)

add_executable(hello_cc hello.cc)
target_link_libraries(hello_cc allsum::static)
