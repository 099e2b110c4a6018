# frozen_string_literal: true

require "fcntl"

module ResquePoolRunner
  # Loading the app, in the Ruby pool's order, and what can be asked of it afterwards.
  module App
    module_function

    def load_library
      $LOAD_PATH.unshift(File.join(__dir__, "lib"))
      require "resque"
      require "resque/pool"
    end

    def load(path)
      ARGV.clear
      return load_rakefile(path) unless path.end_with?(".rb")

      require path
      eager_load
    end

    def load_rakefile(path)
      require "resque/pool/tasks"
      Rake.application.init("rake", ["--rakefile", path])
      Rake.application.raw_load_rakefile
      config = rails&.config
      config.rake_eager_load = true if config.respond_to?(:rake_eager_load=)
      invoke("resque:setup", *("environment" if rails), "resque:preload")
      eager_load
      invoke("resque:pool:setup")
      Rake.application.lookup("resque:pool")&.prerequisite_tasks&.each(&:invoke)
    end

    def invoke(*names)
      names.each { |name| Rake::Task[name].invoke if Rake::Task.task_defined?(name) }
    end

    def rails
      ::Rails.application if defined?(::Rails) && ::Rails.respond_to?(:application)
    end

    # Rails turns it off under rake. A broken model would then pass a reload, and each job child
    # would load its classes anew.
    def eager_load
      rails&.eager_load!
    end

    # The names of its ActiveJob classes, each with whether it takes keywords.
    def active_jobs
      return {} unless defined?(::ActiveJob::Base)

      ::ActiveJob::Base.descendants.select(&:name).to_h { |job| [job.name, keywords?(job)] }
    end

    def keywords?(job)
      job.instance_method(:perform).parameters.any? { |kind, _| kind.to_s.start_with?("key") }
    end

    # Whether failures go to a list for each queue.
    def failed_list_per_queue?(backend = Resque::Failure.backend)
      return Array(backend.classes).any? { |each| failed_list_per_queue?(each) } if backend.respond_to?(:classes)

      backend.ancestors.any? { |each| each.name == "Resque::Failure::RedisMultiQueue" }
    end

    # Files that it appends to, unbuffered, as loggers do.
    def log_files
      ObjectSpace.each_object(File).select do |file|
        file.sync && file.stat.file? && file.fcntl(Fcntl::F_GETFL).anybits?(File::APPEND)
      rescue IOError, SystemCallError
        false
      end
    end

    def reopen_logs
      log_files.each do |file|
        next if File.identical?(file, file.path)

        file.reopen(file.path, mode: "a", external_encoding: file.external_encoding)
        file.sync = true
      rescue IOError, SystemCallError => e
        warn "could not reopen #{file.path}: #{e.message}"
      end
    end
  end
end
