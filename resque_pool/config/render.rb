# Renders the ERB on standard input. The arguments are any app to load first, and the file's name.
source = $stdin.read.force_encoding("UTF-8")
name, app = ARGV.slice!(0..).reverse
output = $stdout.dup
$stdout.reopen($stderr) # for whatever the app prints

if app&.end_with?(".rb")
  require app
elsif app
  require "resque"
  require "resque/pool/tasks"
  Rake.application.init("rake", ["--rakefile", app])
  Rake.application.raw_load_rakefile
  %w[resque:setup environment resque:pool:setup].each do |task|
    Rake::Task[task].invoke if Rake::Task.task_defined?(task)
  end
end

%w[erb json yaml].each { |library| require library }
{
  "concurrent" => /Concurrent/,
  "active_support/core_ext/object/blank" => /\.(present\?|presence|blank\?)/,
}.each do |library, use|
  require library if source.match?(use)
rescue LoadError
  # The template then fails with the name that it misses.
end

template = ERB.new(source)
template.filename = name
output.write(template.result(Object.new.instance_eval { binding }))
[output, $stdout].each(&:flush)
exit!(0) # the app's at_exit code is for its workers
