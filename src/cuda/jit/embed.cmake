# Writes the device code into a C++ table, for NVRTC to include from.
# cmake -DROOT=<src> -DFILES=<paths under it> -DOUTPUT=<file> -P embed.cmake
set(rows "")
foreach(name IN LISTS FILES)
  file(READ ${ROOT}/${name} text)
  string(APPEND rows "{\"${name}\", R\"subito(${text})subito\"},\n")
endforeach()
file(WRITE ${OUTPUT} "${rows}")
