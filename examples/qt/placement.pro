QT += widgets
CONFIG += c++2a link_pkgconfig
PKGCONFIG += subito
QMAKE_RPATHDIR += $$system(pkg-config --variable=libdir subito)
SOURCES += main.cpp
