# frozen_string_literal: true

module ResquePoolRunner
  # Rails compiles code as it is first needed, and each fork would do so again. So a child tells its
  # worker what it has had to compile, and the worker does that once for all later children.
  #
  # Only code is kept. A worker never asks the database, and each child still reads the columns of
  # the tables that it uses, so migrations and tenants are seen as they are without this.
  module WarmUp
    # Their files only define classes. Many of ActiveSupport's would change Ruby's own.
    LIBRARIES = %w[active_record active_model active_job action_view action_mailer mail pg].freeze
    REPORT_SIZE = 65_536

    class << self
      # The socket that a worker reads, and the table for which it is defining methods just now.
      attr_reader :reports, :table

      # In the preloader.
      def install
        return if ENV["RESQUE_POOL_WARM_UP"] == "false"

        watch if App.rails&.config&.cache_classes # an app that reloads its code wants cold jobs
        return Process.warmup if Process.respond_to?(:warmup)

        GC.start
        # glibc sorts the chunks that were freed only at later large allocations, 10,000 at each.
        # That writes to most of the heap, so each worker that did it would copy those pages.
        200.times { String.new(capacity: 4096).clear }
      end

      def start_worker
        @reports, @reporter = UNIXSocket.pair(:DGRAM) if @seen
      end

      def start_child
        @loaded = $LOADED_FEATURES.size if @seen
      end

      def finish_child
        return unless @loaded && $LOADED_FEATURES.size > @loaded

        files = $LOADED_FEATURES.drop(@loaded).select { |file| file.start_with?(*@folders) }
        report(:library, files) if files.any?
      end

      def report(*what)
        @reporter.sendmsg_nonblock(Marshal.dump(what), exception: false) if @loaded && !@seen[what]
        @seen[what] = true if @loaded
      rescue StandardError
        nil # it costs only speed
      end

      def read_report
        what = Marshal.load(@reports.recv(REPORT_SIZE))
        @seen[what] = true
        send(*what)
      rescue StandardError, ScriptError
        nil # the job that needs it meets the same error, and reports it
      ensure
        @table = nil
      end

      private

      def watch
        @seen = {}
        @folders = LIBRARIES.filter_map { |name| $LOAD_PATH.resolve_feature_path(name)&.last&.sub(/\.rb\z/, "/") }
        ActionView::Resolver.prepend(Resolver) if defined?(ActionView::Resolver)
        return unless defined?(ActiveRecord::Base)

        ActiveModel::AttributeMethods::ClassMethods.prepend(AttributeMethods)
        ActiveRecord::Base.singleton_class.prepend(Table)
        ActiveRecord::ConnectionAdapters::ConnectionPool.prepend(ConnectionPool)
      end

      # A file is listed after those that it has required.
      def library(files)
        files.reverse_each { |file| require file }
      end

      def templates(folder, *lookup, details, locals)
        renderer = defined?(ActionMailer::Base) ? ActionMailer::Base : ActionController::Base
        resolver = renderer.view_paths.to_a.find { |each| each.to_s == folder }
        key = ActionView::LookupContext::DetailsKey.details_cache_key(details)
        view = renderer.view_context_class.allocate
        resolver.find_all(*lookup, details, key, locals).each { |template| template.send(:compile!, view) }
        ActionMailer::Base.descendants.each(&:view_context_class) if defined?(ActionMailer::Base)
      end

      # ActiveRecord's own method would read the schema, so this calls the one beneath it.
      def attribute_methods(name, *table)
        model = ActiveRecord::Base.descendants.find { |each| each.name == name }
        @table = table
        AttributeMethods.instance_method(:define_attribute_methods).bind_call(model, table.first)
      end
    end

    module Resolver
      def find_all(name, prefix = nil, partial = false, details = {}, key = nil, locals = [])
        WarmUp.report(:templates, to_s, name, prefix, partial, details, locals) if key
        super
      end
    end

    # ActiveRecord calls this with the names that it has just read from the database.
    module AttributeMethods
      def define_attribute_methods(*names)
        return super unless self < ActiveRecord::Base

        table = [names.flatten, primary_key]
        return if @pool_table == table # its worker has defined them for the same columns

        WarmUp.report(:attribute_methods, name, *table) if name
        AttributeMethods.instance_method(:undefine_attribute_methods).bind_call(self) if @pool_table
        @pool_table = :unfinished if WarmUp.table
        super.tap { @pool_table &&= WarmUp.table }
      end

      def undefine_attribute_methods
        @pool_table = nil
        super
      end
    end

    # What defining those methods would ask the database, as the child has reported it.
    module Table
      def primary_key
        WarmUp.table ? WarmUp.table.last : super
      end

      def has_attribute?(name)
        WarmUp.table ? WarmUp.table.first.include?(name.to_s) : super
      end
    end

    module ConnectionPool
      def checkout(*)
        WarmUp.table ? raise("a worker doesn't connect to warm up") : super
      end
    end
  end
end
