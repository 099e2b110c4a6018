class TinyJob < ActiveJob::Base
  def perform(*args)
    Tiny.perform(*args)
  end
end
