from django.db import models
from django.urls import reverse


class Customer(models.Model):
    name = models.CharField(max_length=100)
    email = models.EmailField()
    language = models.CharField(max_length=5)


class Product(models.Model):
    name = models.CharField(max_length=100)
    slug = models.SlugField(unique=True)
    price = models.DecimalField(max_digits=8, decimal_places=2)

    def get_absolute_url(self):
        return reverse("product", args=[self.slug])


class Order(models.Model):
    customer = models.ForeignKey(Customer, models.CASCADE)
    placed = models.DateTimeField()


class Line(models.Model):
    order = models.ForeignKey(Order, models.CASCADE, related_name="lines")
    product = models.ForeignKey(Product, models.PROTECT)
    quantity = models.PositiveIntegerField()

    @property
    def total(self):
        return self.quantity * self.product.price
