# frozen_string_literal: true

module ResquePoolRunner
  # The few places where Resque's own code has to let the pool in.
  module Overrides
    class << self
      # The payload for the next pop, and the failure whose entry is being held back.
      attr_accessor :payload, :failure
    end

    def self.install
      Resque::Job.prepend(Job)
      Resque::DataStore.prepend(DataStore)
      Resque::Plugin.singleton_class.prepend(Plugin)
    end

    # What became of one failure. `list` is where the pool will put its entry.
    Failure = Struct.new(:list, :entries, :error, :hooks)

    module Job
      attr_writer :pool_child

      # Resque calls this from inside `perform`, before anyone else hears of the error.
      def run_failure_hooks(exception)
        super if !@pool_child || @pool_child.failing(self, exception).hooks
      end

      def fail(exception)
        return super unless @pool_child

        failure = Overrides.failure = @pool_child.failing(self, exception)
        # Resque's own backends can't write a message that isn't valid text.
        text = Channel.text(exception.message)
        super(text.b == exception.message.to_s.b ? exception : exception.exception(text)) if failure.hooks
      rescue Exception => e
        failure ? failure.error = e : raise
      ensure
        Overrides.failure = nil
      end
    end

    module DataStore
      def pop_from_queue(queue)
        Overrides.payload || super
      end

      # The pool writes the entry in the step that clears the job's record, so that no crash can
      # leave a failure recorded twice.
      def push_to_failed_queue(entry, list = :failed)
        failure = Overrides.failure
        failure&.entries&.empty? && failure.list == list.to_s ? failure.entries << entry : super
      end
    end

    module Plugin
      # Resque lists a class's methods only once, but searches the list three times for each job.
      def get_hook_names(job, prefix)
        return super if job.respond_to?(:hooks)

        (((@pool_hooks ||= {})[job] ||= {})[prefix] ||= super).dup
      end
    end

    module Worker
      # The pool does the pausing, and then asks for its hooks.
      def pause_processing
        @pool_signal = "USR2"
      end

      def unpause_processing
        @pool_signal = "CONT"
      end

      # What the app has told its worker to do since the last call, as a field for the fetcher.
      def pool_signal
        name = shutdown? ? "QUIT" : @pool_signal
        @pool_signal = nil
        name ? { signal: Signal.list[name] } : {}
      end

      # The pool keeps the counts.
      def failed!; end
    end
  end
end
