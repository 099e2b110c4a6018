class Line < ActiveRecord::Base
  belongs_to :order
  belongs_to :product

  def price = product.price * quantity
end
