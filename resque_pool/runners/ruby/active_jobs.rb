# frozen_string_literal: true

module ResquePoolRunner
  # The app's ActiveJob classes, for which the pool has to write another kind of payload.
  module ActiveJobs
    module_function

    # Their names, each with whether it takes keywords.
    def all
      return {} unless defined?(::ActiveJob::Base)
      return loaded if !App.rails || App.rails.config.eager_load

      # In a fork, since this app wants each job to load its classes afresh.
      IO.popen("-") do |fork|
        next JSON.parse(fork.gets || "{}") if fork

        answer = $stdout.dup
        $stdout.reopen($stderr)
        load_jobs
        answer.syswrite("#{JSON.generate(loaded)}\n")
      ensure
        exit!(0) unless fork
      end
    end

    def load_jobs
      Dir.glob("**/*.rb", base: App.rails.root.join("app/jobs")).each do |file|
        file.delete_suffix(".rb").camelize.constantize
      rescue Exception
        next # only its own jobs fail
      end
      App.rails.eager_load!
    rescue Exception
      nil
    end

    def loaded
      ::ActiveJob::Base.descendants.select(&:name).to_h do |job|
        [job.name, job.instance_method(:perform).parameters.any? { |kind, _| kind.to_s.start_with?("key") }]
      end
    end
  end
end
