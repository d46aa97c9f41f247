name: function
target: null  # such as my_module.evaluate
