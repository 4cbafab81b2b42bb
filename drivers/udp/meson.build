stack_sources += files()
