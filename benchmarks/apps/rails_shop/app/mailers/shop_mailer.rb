class ShopMailer < ActionMailer::Base
  layout "mail"

  def receipt(order)
    @order = order
    I18n.with_locale(order.customer.language) do
      mail(from: "shop@example.com", to: order.customer.email, subject: t(:thanks, name: order.customer.name))
    end
  end
end
