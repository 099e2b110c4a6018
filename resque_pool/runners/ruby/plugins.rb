# frozen_string_literal: true

module ResquePoolRunner
  # The pool takes jobs from Redis itself. An app that changes how Resque does that is refused,
  # since its change would have no effect.
  module Plugins
    Refusal = Class.new(StandardError)
    WORKER_METHODS = %i[
      reserve queues paused? work work_one_job perform_with_fork working_on done_working
    ].freeze

    module_function

    def check
      if Resque::Pool.config_loader
        raise Refusal, "it sets Resque::Pool.config_loader, which this pool can't call. Put the " \
                       "counts in the pool file, where a range such as 1..8 follows the backlog; " \
                       "or print them from a program that --render names; or use `resque-pool scale`."
      end
      refuse_changed(Resque.method(:reserve), "Resque.reserve")
      refuse_changed(Resque.method(:pop), "Resque.pop")
      refuse_changed(Resque::Job.method(loner? ? :reserve_without_loner : :reserve), "Resque::Job.reserve")
      refuse_changed(Resque.redis.method(:pop_from_queue), "Resque::DataStore#pop_from_queue")
      if (access = Resque.redis.instance_variable_get(:@queue_access))
        refuse_changed(access.method(:pop_from_queue), "#{access.class}#pop_from_queue")
      end
      check_worker(Resque::Worker.allocate)
    end

    def check_worker(worker)
      WORKER_METHODS.each do |name|
        refuse_changed(worker.method(name), "Resque::Worker##{name}") if worker.respond_to?(name, true)
      end
    end

    def check_queues(worker, before)
      return if worker.instance_variable_get(:@queues) == before

      raise Refusal, "a hook changes the worker's queues, which this pool takes from the pool file. " \
                     "List them there, where a glob such as `mail_*` finds new ones."
    end

    # resque-loner only acts on a job once it has been popped, so it can be shown ours.
    def loner?
      Resque::Job.method(:reserve).original_name == :reserve_with_loner
    end

    def stock?(method)
      file = method.source_location&.first.to_s
      library = Resque.method(:redis=).source_location.first.delete_suffix(".rb")
      file == "#{library}.rb" || File.dirname(file) == library || file.end_with?("/forwardable.rb")
    end

    def refuse_changed(method, name)
      return if stock?(method)

      file, line = method.source_location
      gem = file.to_s[%r{([^/]+?)(?:-\d[^/]*|-\h{12})?/lib/(?!.*/lib/)}, 1]
      raise Refusal, "#{gem || 'the app'} changes #{name} (#{file}:#{line}), which this pool doesn't " \
                     "call, since it takes jobs from Redis itself. Remove that, or run Resque's own " \
                     "worker with `command: bundle exec rake resque:work`."
    end
  end
end
