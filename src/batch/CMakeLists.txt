quire_library(batch
  SOURCES batch.cpp input.cpp output.cpp output_line.cpp pooling_flags.cpp resume.cpp row_parser.cpp settings.cpp
    formats/binary_formats.cpp formats/byte_reader.cpp formats/columns.cpp formats/csv.cpp formats/detect.cpp
    formats/gzip.cpp formats/line_reader.cpp formats/table.cpp
  PUBLIC quire_api
  PRIVATE ZLIB::ZLIB)
set_target_properties(quire_batch PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
