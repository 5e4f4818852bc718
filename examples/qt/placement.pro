QT += widgets
CONFIG += c++2a
HEADERS += run_model.h
SOURCES += main.cpp

win32|c_api {
  # qmake ORT_INCLUDE=<the folder of ONNX Runtime's headers> SUBITO_COMPAT=<Subito's compat folder>
  isEmpty(ORT_INCLUDE)|isEmpty(SUBITO_COMPAT): error("Set ORT_INCLUDE and SUBITO_COMPAT")
  SOURCES += run_with_c_api.cpp
  INCLUDEPATH += $$ORT_INCLUDE
  LIBS += -L$$SUBITO_COMPAT -lonnxruntime
  QMAKE_RPATHDIR += $$SUBITO_COMPAT
  win32 {
    # Beside the program, it is found before the onnxruntime.dll that Windows has.
    DESTDIR = $$OUT_PWD
    QMAKE_POST_LINK = $$QMAKE_COPY $$shell_quote($$shell_path($$SUBITO_COMPAT/onnxruntime.dll)) .
  }
} else {
  SOURCES += run_with_cpp_api.cpp
  CONFIG += link_pkgconfig
  PKGCONFIG += subito
  QMAKE_RPATHDIR += $$system(pkg-config --variable=libdir subito)
}
