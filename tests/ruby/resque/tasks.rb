Rake::Task.define_task("resque:setup")
