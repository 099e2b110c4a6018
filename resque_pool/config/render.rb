# Renders the ERB on standard input. ARGV[0] is the file's name, for errors.
require "erb"
require "json"
require "yaml"

source = $stdin.read.force_encoding("UTF-8")
{
  "concurrent" => /Concurrent/,
  "active_support/core_ext/object/blank" => /\.(present\?|presence|blank\?)/,
}.each do |library, use|
  begin
    require library if source.match?(use)
  rescue LoadError
    # The template then fails with the name that it misses.
  end
end

template = ERB.new(source)
template.filename = ARGV[0]
print template.result(Object.new.instance_eval { binding })
