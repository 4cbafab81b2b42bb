executable('handlers', 'handlers.c', dependencies: dependency('threads'))
