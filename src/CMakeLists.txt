add_subdirectory(base)
add_subdirectory(model_files)

add_subdirectory(checkpoint)
add_subdirectory(hub)

add_subdirectory(text)

add_subdirectory(backend/cuda)
add_subdirectory(backend)
add_subdirectory(model)
add_subdirectory(cache)
add_subdirectory(scheduler)
add_subdirectory(sampling)
add_subdirectory(speculation)
add_subdirectory(grammar)
add_subdirectory(engine)
add_subdirectory(library)

add_subdirectory(chat)
add_subdirectory(serving)
add_subdirectory(api)

add_subdirectory(server)

add_subdirectory(batch)
add_subdirectory(cli)
if(QUIRE_LOCAL)
  target_link_libraries(quire PRIVATE quire_cpu_check)
endif()
