# Sequel, Erubi and the mail gem, with no Rails. Each is set up as its own docs advise for forks.

%w[sequel erubi mail].each { |library| require library }

DB = Sequel.connect(ENV["DATABASE_URL"])
Mail.eager_autoload!
Mail.defaults { delivery_method :test }

class Customer < Sequel::Model; end
class Product < Sequel::Model; end

class Line < Sequel::Model
  many_to_one :product
end

class Order < Sequel::Model
  many_to_one :customer
  one_to_many :lines
end

module Receipt
  template = Erubi::Engine.new(File.read(File.join(__dir__, "receipt.html.erb")), escape: true)
  module_eval("def self.render(order); #{template.src}; end")

  def self.perform(id)
    order = Order.eager(:customer, lines: :product).where(id: id).all.first
    mail = Mail.new(from: "shop@example.com", to: order.customer.email, subject: "Thank you, #{order.customer.name}")
    mail.html_part = render(order)
    mail.deliver!.encoded
    Mail::TestMailer.deliveries.clear
    File.write(ENV["DONE"], ".", mode: "a")
  end
end
