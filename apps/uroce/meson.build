command_sources += files('main.c', 'options.c')
foreach group : ['launch', 'connect', 'list', 'observe', 'doctor']
  subdir(group)
endforeach
