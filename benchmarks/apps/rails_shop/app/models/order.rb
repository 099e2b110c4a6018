class Order < ActiveRecord::Base
  belongs_to :customer
  has_many :lines

  def total = lines.sum(&:price)
end
