# Renders the ERB on standard input. The arguments are the file's name, and any app to load first.
%w[erb json yaml].each { |library| require library }

name, app = ARGV
source = $stdin.read.force_encoding("UTF-8")
output = $stdout.dup
$stdout.reopen($stderr).sync = true # for whatever the app prints

if app
  %w[channel errors app app_redis].each { |file| require_relative "../runners/ruby/#{file}" }
  ResquePoolRunner::App.load(app, JSON.parse(ENV.delete("RESQUE_POOL_OFFER") || "null")) do |error|
    warn "could not load the app:", ResquePoolRunner::Errors.describe(error)
    exit!(1)
  end
end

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
output.flush
exit!(0) # the app's at_exit code is for its workers
