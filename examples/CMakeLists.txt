kbay_add_program(kbay-demo demo.cpp)
