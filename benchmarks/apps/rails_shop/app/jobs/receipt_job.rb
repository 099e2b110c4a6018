class ReceiptJob < ActiveJob::Base
  def perform(id)
    ShopMailer.receipt(Order.includes(:customer, lines: :product).find(id)).deliver_now
    ActionMailer::Base.deliveries.clear
    File.write(ENV["DONE"], ".", mode: "a")
  end
end
