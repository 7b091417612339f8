
quire_library(schema
  SOURCES constants.cpp document.cpp equality.cpp formula_builder.cpp read_containers.cpp read_unevaluated.cpp
    read_values.cpp reader.cpp satisfies.cpp uri.cpp
  PUBLIC quire_regex quire_numbers
  PRIVATE quire_formats)
quire_library(formats SOURCES formats.cpp PUBLIC quire_regex)
quire_library(numbers SOURCES decimal.cpp number_texts.cpp numbers.cpp PUBLIC quire_base)
